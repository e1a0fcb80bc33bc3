"""When each cell will next be used: its history, its features and the model."""
