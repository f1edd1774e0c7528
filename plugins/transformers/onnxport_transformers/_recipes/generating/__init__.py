"""What the recipes that generate tokens have in common."""
