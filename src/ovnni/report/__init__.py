"""Tables, figures, HTML, the console and W&B."""
