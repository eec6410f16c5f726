"""Objectives, LightningModules, the member store, and scheduling over devices."""
