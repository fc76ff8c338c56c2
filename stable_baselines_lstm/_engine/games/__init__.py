"""Internal. PettingZoo's games, and the past agents that play in them."""
