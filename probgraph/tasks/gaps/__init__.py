"""Filling missing values. `imputation` joins the parts, and docs/gaps.md describes the method."""
