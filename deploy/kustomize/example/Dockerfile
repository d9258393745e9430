# The tutorial's service. Build it from the root of the repository, where the tutorial has put handler.py.
FROM python:3.13-slim
COPY clients/python /tmp/outrigger
RUN pip install --no-cache-dir /tmp/outrigger
COPY handler.py /
USER 65532:65532
CMD ["python", "/handler.py"]
