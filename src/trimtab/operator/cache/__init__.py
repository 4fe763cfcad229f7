"""The objects that an operator watches, held in memory."""
