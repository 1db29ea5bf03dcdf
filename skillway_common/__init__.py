"""What only services and the command line need: server plumbing, telemetry and records."""
