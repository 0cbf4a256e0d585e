"""Building blocks that the backbones, necks and heads share."""
