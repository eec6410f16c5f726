"""LightningModules, their objectives, and scheduling over devices."""
