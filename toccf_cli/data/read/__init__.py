"""Turns users' files and frames into events and tables."""
