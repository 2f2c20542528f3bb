"""The rules that give each GPU its verdict. They do no I/O."""
