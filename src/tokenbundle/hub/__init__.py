"""Talking to a Hub: names, clients, downloads, uploads, failures in plain words, and the local Hub of rehearsals."""
