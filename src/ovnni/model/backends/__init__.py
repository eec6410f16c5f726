"""What computes a model's scores: torch, or its graphs on OpenVINO."""
