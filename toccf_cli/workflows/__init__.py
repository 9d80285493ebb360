"""Implements the commands as plain functions, along with the steps that they share."""
