"""The commands, which only parse and print. `main` imports a module when its command runs."""
