"""TabSchema: find the features that a card should have."""
