"""A head inside an agent's own process. A module per framework, so that each is imported only by its users."""
