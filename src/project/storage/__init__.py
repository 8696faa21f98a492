"""What is kept on disk: checkpoints and their migrations, the run folder, and atomic writes."""
