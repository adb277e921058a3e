"""What a report is turned into: metrics, the status JSON, log lines and notifications."""
