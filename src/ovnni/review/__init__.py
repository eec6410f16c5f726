"""The recommended model up close: its mistakes by name, doubtful labels, and other thresholds."""
