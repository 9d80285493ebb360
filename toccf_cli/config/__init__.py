"""Defines and reads the config, and decides which models a command covers."""
