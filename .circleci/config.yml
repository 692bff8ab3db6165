version: 2.1

executors:
  python:
    docker:
      - image: cimg/python:3.11
  # A virtual machine, because the remote Docker engine cannot mount the job's directories.
  engine:
    machine:
      image: ubuntu-2404:current

commands:
  install:
    steps:
      # The default is a blobless clone, from which pip cannot install.
      - checkout:
          method: full
      - run: make install TORCH=cpu

jobs:
  lint:
    executor: python
    steps:
      - install
      - run: make lint

  test:
    executor: python
    steps:
      - install
      - run: make test-all
      - run: make test-install TORCH=cpu

  image:
    executor: engine
    parameters:
      torch:
        type: string
    steps:
      - install
      - run:
          command: make image TORCH=<< parameters.torch >> NAME="${DOCKER_REPOSITORY:-asd-bidsapp}"
          no_output_timeout: 30m
      - run: make test-image TORCH=<< parameters.torch >> NAME="${DOCKER_REPOSITORY:-asd-bidsapp}"
      - store_artifacts:
          path: build/reports
          destination: reports
      # Publish in this job, so that the pushed image is the tested one.
      - when:
          condition: << pipeline.git.tag >>
          steps:
            - run:
                name: Publish
                command: |
                  echo "$DOCKER_TOKEN" | docker login --username "$DOCKER_USER" --password-stdin
                  make publish TORCH=<< parameters.torch >> NAME="$DOCKER_REPOSITORY" TAG="$CIRCLE_TAG"

workflows:
  build:
    jobs:
      # A job runs on a tag only if it, and each job that it requires, has a filter for tags.
      - lint:
          filters: &releases
            tags:
              only: /^v\d.*/
      - test:
          filters: *releases
      - image:
          requires: [lint, test]
          filters: *releases
          matrix:
            parameters:
              torch: [cpu, cu126]
