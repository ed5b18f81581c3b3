"""`Dataset`: opening it, checking its arguments and pickling it."""
