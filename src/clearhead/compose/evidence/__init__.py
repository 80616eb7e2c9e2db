"""Which lines of the folded messages are sent again: in a checkpoint (`choice`), or after one (`unasked`)."""
