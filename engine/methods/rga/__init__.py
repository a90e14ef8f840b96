"""RGA: removes a backdoor from a text classifier without moving it to another class."""
