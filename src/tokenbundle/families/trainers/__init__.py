"""Learns a vocabulary: one module for each library that does the learning."""
