"""The faults. Each takes a deployment and a time, and says what it does and what is then true."""
