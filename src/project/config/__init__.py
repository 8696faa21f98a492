"""From recipes, configs and flags to the settings of one command."""
