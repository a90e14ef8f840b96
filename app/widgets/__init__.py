"""The form, the run panel, the charts and the other parts that pages share."""
