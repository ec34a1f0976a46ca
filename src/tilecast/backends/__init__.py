"""Back ends: each turns optimised IR into something that runs on one kind of device."""
