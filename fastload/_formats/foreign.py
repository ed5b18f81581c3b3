from fastload._formats.mistaken import failed_download as failed_download
