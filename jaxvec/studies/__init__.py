"""Measures of bias and of semantic change, each with a significance test."""
