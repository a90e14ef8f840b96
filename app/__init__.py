"""The Streamlit entry point, and the widgets that pages share."""
