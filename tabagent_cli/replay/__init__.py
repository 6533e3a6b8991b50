"""Try a filter, or a new head, on logged runs before it meets live ones."""
