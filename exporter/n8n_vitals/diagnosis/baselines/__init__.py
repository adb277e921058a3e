"""What is usual, and the tests for a change. It learns from readings, and reads no verdict."""
