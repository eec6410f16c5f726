"""Where a run computes: its hardware, and the processes of a distributed launch."""
