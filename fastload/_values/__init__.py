"""Plain values that every layer shares: errors, ragged arrays, and the user's descriptions."""
