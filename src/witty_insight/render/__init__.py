"""Trajectories and figures as text for people."""
