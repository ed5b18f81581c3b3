from fastload._formats.transposing import by_column as by_column
