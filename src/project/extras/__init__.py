"""Commands that the core never imports. Delete this folder and the rest still works."""
