"""The policy of damond: arrays in, decisions out. No kernel access and no printing."""
