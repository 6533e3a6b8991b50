"""TabSchema: cards (lists of features), their operators, their discovery, and the guard against leaking fields."""
