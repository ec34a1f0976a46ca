"""The `.tcast` file. Every release must read format 1: add to it, and never change a meaning."""
