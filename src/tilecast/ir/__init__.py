"""The one intermediate representation that front ends write and back ends read."""
