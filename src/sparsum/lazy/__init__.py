"""Array expressions that are not yet computed: how fills propagate, and what fuses with what."""
