"""Joins the front ends, and selects among what they give: which rules are in force, and which lose and why."""
