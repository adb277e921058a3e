"""The Prometheus rules, their tests, and the code that writes their generated part."""
