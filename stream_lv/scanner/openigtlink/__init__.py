"""OpenIGTLink: the protocol, the receiver and the sender."""
