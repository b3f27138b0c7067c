"""Reads the frames of a recording: files, a folder, a bag, or arrays in memory."""
