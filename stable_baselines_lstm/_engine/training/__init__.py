"""Internal. The loops of `learn` and `pretrain`, and what runs beside them."""
