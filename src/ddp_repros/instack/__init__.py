"""What runs under a stack's interpreter: Python 3.8, the standard library and the stack's packages only."""
