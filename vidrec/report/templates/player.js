"use strict";
// A video above a row of bouts for each behaviour. Users' text is never parsed as markup here.
const ROW_HEIGHT = 26;
const AXIS_HEIGHT = 20;
const MIN_TICK_PIXELS = 70;
const MIN_VIEW_SECONDS = 2;
const TOLERANCE_SECONDS = 0.02;
const MAX_DURATION_DIFFERENCE_SECONDS = 1;
const TICK_SECONDS = [0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
const COLOURS = {
  row: "#eef1f5",
  predicted: "#2f7ed8",
  coded: "#1c2530",
  flagged: "#e8a317",
  axis: "#5a6675",
  cursor: "#c4392b",
};

const playersByRoot = new Map();
const dataByRoot = new Map();
let lastUsedPlayer = null;

function clamp(value, min, max) {
  return Math.min(Math.max(value, min), max);
}

function formatTime(seconds, digits = 1) {
  const rounded = Math.round(seconds * 10 ** digits) / 10 ** digits;
  const minutes = Math.floor(rounded / 60);
  const hours = Math.floor(minutes / 60);
  const secondsText = (rounded - 60 * minutes).toFixed(digits).padStart(digits ? 3 + digits : 2, "0");
  const minutesText = hours ? `${hours}:${String(minutes % 60).padStart(2, "0")}` : minutes;
  return `${minutesText}:${secondsText}`;
}

function listStarts(intervals) {
  return intervals.map(([start]) => start).sort((a, b) => a - b);
}

// Returns the absolute path of a URL that is relative to the page.
function getPath(url) {
  const path = new URL(url, location.href).pathname.replace(/^\/(?=[A-Za-z]:)/, "");
  try {
    return decodeURIComponent(path);
  } catch {
    return path; // the file name is not UTF-8
  }
}

function getPlayerData(root) {
  if (!dataByRoot.has(root)) dataByRoot.set(root, JSON.parse(root.querySelector("script").textContent));
  return dataByRoot.get(root);
}

// Returns left, top, right and bottom as fractions of the frame, or null in a gap of the track.
function interpolateBox({ samples, gaps }, time, duration) {
  if (gaps.some(([start, end]) => start <= time && time < end)) return null;
  const position = clamp(time / duration, 0, 1) * (samples.length - 1);
  const index = Math.min(Math.floor(position), samples.length - 2);
  const weight = position - index;
  return samples[index].map((edge, side) => (edge + weight * (samples[index + 1][side] - edge)) / 1000);
}

// The boxes of all subjects of one recording, drawn over its video.
class BoxOverlay {
  constructor(video, data) {
    this.video = video;
    this.duration = data.seconds;
    const allBoxes = [...document.querySelectorAll(".player")].map((root) => getPlayerData(root).box);
    this.boxes = allBoxes.filter((box) => box?.recording === data.box.recording);
    this.elements = this.boxes.map((box) => {
      const element = document.createElement("div");
      element.className = box === data.box ? "box selected" : "box";
      element.textContent = box.subject;
      element.hidden = true;
      return video.parentElement.appendChild(element);
    });
  }

  draw(time) {
    const { clientWidth, clientHeight, videoWidth, videoHeight, hidden } = this.video;
    // The browser centres the frame in the element, and keeps its aspect ratio.
    const scale = Math.min(clientWidth / videoWidth, clientHeight / videoHeight);
    const width = scale * videoWidth;
    const height = scale * videoHeight;
    this.elements.forEach((element, index) => {
      const edges = interpolateBox(this.boxes[index], time, this.duration);
      element.hidden = hidden || !videoWidth || !edges;
      if (element.hidden) return;
      const [left, top, right, bottom] = edges;
      element.style.left = `${(clientWidth - width) / 2 + left * width}px`;
      element.style.top = `${(clientHeight - height) / 2 + top * height}px`;
      element.style.width = `${(right - left) * width}px`;
      element.style.height = `${(bottom - top) * height}px`;
    });
  }
}

class Player {
  constructor(root) {
    this.root = root;
    this.data = getPlayerData(root);
    this.video = root.querySelector("video");
    this.canvas = root.querySelector("canvas");
    this.slider = root.querySelector("input[type=range]");
    this.time = 0;
    this.hasMoved = false; // until it has, the next interval may be one that starts at 0
    this.stopTime = Infinity;
    this.viewStart = 0;
    this.viewSeconds = this.data.seconds;
    this.boutStarts = listStarts(this.data.rows.flatMap((row) => row.found));
    this.flaggedStarts = listStarts(this.data.doubts);
    this.canvas.style.height = `${ROW_HEIGHT * (this.data.rows.length + 1) + AXIS_HEIGHT}px`;
    if (this.data.box) {
      this.boxOverlay = new BoxOverlay(this.video, this.data);
      const drawBoxes = () => this.boxOverlay.draw(this.time);
      this.video.addEventListener("loadeddata", drawBoxes);
      new ResizeObserver(drawBoxes).observe(this.video);
    }
    this.connectVideo();
    this.connectControls();
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  connectVideo() {
    const { root, video } = this;
    const note = root.querySelector(".video-note");
    const status = root.querySelector(".file-status");
    const chooser = root.querySelector("input[type=file]");
    const showFailure = () => {
      video.hidden = true;
      note.hidden = false;
      const [file] = chooser.files;
      if (file) status.textContent = `This browser cannot play ${file.name}.`;
    };
    video.preload = "metadata";
    video.onerror = showFailure;
    video.onloadedmetadata = () => {
      if (!video.videoWidth) return showFailure(); // only its audio is decoded
      const [file] = chooser.files;
      if (!file) return;
      const difference = Math.abs(video.duration - this.data.seconds);
      status.textContent = `${file.name} lasts ${formatTime(video.duration)}, but the recording ${formatTime(this.data.seconds)}.`;
      note.hidden = difference <= MAX_DURATION_DIFFERENCE_SECONDS;
      video.hidden = false;
      video.currentTime = this.time;
      root.focus({ preventScroll: true });
    };
    video.ontimeupdate = () => this.followVideo();
    video.onplay = () => this.followVideo();
    chooser.onchange = () => {
      if (!chooser.files.length) return;
      URL.revokeObjectURL(video.src);
      video.src = URL.createObjectURL(chooser.files[0]);
    };
    if (this.data.video) {
      root.querySelector(".video-path").textContent = getPath(this.data.video);
      video.src = this.data.video;
    }
  }

  connectControls() {
    const { root, canvas, slider } = this;
    const getPointerTime = (event) => this.viewStart + (event.offsetX / canvas.clientWidth) * this.viewSeconds;
    canvas.onclick = (event) => this.seek(getPointerTime(event));
    canvas.onpointermove = (event) => {
      const row = this.data.rows[Math.floor(event.offsetY / ROW_HEIGHT)];
      canvas.title = row ? this.describeBouts([row], getPointerTime(event)).join("\n") : "";
    };
    canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.zoom(event.deltaY > 0 ? 1.25 : 0.8, getPointerTime(event));
    }, { passive: false });
    slider.oninput = () => this.scrollTo(slider.value * (this.data.seconds - this.viewSeconds));
    for (const button of root.querySelectorAll("button")) {
      button.onclick = (event) => {
        lastUsedPlayer = this;
        this.handleKey(button.dataset.key);
        // A button that kept the focus would take the space key. `detail` is 0 for a key press.
        if (event.detail) root.focus({ preventScroll: true });
      };
    }
    for (const type of ["pointerdown", "focusin"]) {
      root.addEventListener(type, () => { lastUsedPlayer = this; });
    }
  }

  // Returns whether the key has a function.
  handleKey(key) {
    const action = {
      n: () => this.seekToNext(this.boutStarts),
      p: () => this.seekToPrevious(this.boutStarts),
      d: () => this.seekToNext(this.flaggedStarts),
      D: () => this.seekToPrevious(this.flaggedStarts),
      "+": () => this.zoom(0.5, this.time),
      "=": () => this.zoom(0.5, this.time),
      "-": () => this.zoom(2, this.time),
      ArrowRight: () => this.seek(this.time + 1),
      ArrowLeft: () => this.seek(this.time - 1),
      " ": () => (this.video.paused ? this.play() : this.video.pause()),
    }[key];
    action?.();
    return Boolean(action);
  }

  play() {
    // The promise is rejected if `pause` follows at once, or on an error, which `onerror` shows.
    if (!this.video.hidden) this.video.play().catch(() => {});
  }

  playInterval(start, end) {
    this.seek(start);
    this.stopTime = end;
    this.play();
  }

  seekToNext(times) {
    this.seek(times.find((time) => !this.hasMoved || time > this.time + TOLERANCE_SECONDS));
  }

  seekToPrevious(times) {
    // During playback, the start that was just passed is skipped.
    const margin = this.video.paused ? TOLERANCE_SECONDS : 1;
    this.seek(times.findLast((time) => time < this.time - margin));
  }

  seek(seconds) {
    if (seconds === undefined) return;
    this.time = clamp(seconds, 0, this.data.seconds);
    this.hasMoved = true;
    this.stopTime = Infinity;
    if (!this.video.hidden) this.video.currentTime = this.time;
    this.scrollToCursor();
  }

  followVideo() {
    const { video } = this;
    cancelAnimationFrame(this.animationFrame);
    if (video.hidden) return;
    this.time = video.currentTime;
    this.hasMoved ||= this.time > 0;
    if (this.time >= this.stopTime) {
      this.stopTime = Infinity;
      video.pause();
    }
    this.scrollToCursor();
    if (!video.paused) this.animationFrame = requestAnimationFrame(() => this.followVideo());
  }

  scrollToCursor() {
    const isVisible = this.time >= this.viewStart && this.time <= this.viewStart + this.viewSeconds;
    this.scrollTo(isVisible ? this.viewStart : this.time - this.viewSeconds / 4);
  }

  zoom(factor, anchorTime) {
    const anchorFraction = clamp((anchorTime - this.viewStart) / this.viewSeconds, 0, 1);
    this.viewSeconds = clamp(this.viewSeconds * factor, MIN_VIEW_SECONDS, this.data.seconds);
    this.scrollTo(anchorTime - anchorFraction * this.viewSeconds);
  }

  scrollTo(viewStart) {
    this.viewStart = clamp(viewStart, 0, this.data.seconds - this.viewSeconds);
    this.draw();
  }

  // Returns the height of its part of the viewport, in pixels.
  getVisibleHeight() {
    if (this.root.closest("details:not([open])")) return 0;
    const { top, bottom } = this.root.getBoundingClientRect();
    return Math.max(0, Math.min(bottom, innerHeight) - Math.max(top, 0));
  }

  // Returns a line for each predicted and each coded bout of `rows` at `time`.
  describeBouts(rows, time) {
    const isCurrent = ([start, end]) => start <= time && time < end;
    const formatRange = ([start, end]) => `${formatTime(start)} to ${formatTime(end)}`;
    const predicted = rows.flatMap((row) => row.found.filter(isCurrent).map(
      (bout) => `${row.name}, ${formatRange(bout)}, ${Math.round(100 * bout[2])}%`));
    const coded = rows.flatMap((row) => (row.true ?? []).filter(isCurrent).map(
      (bout) => `coded: ${row.name}, ${formatRange(bout)}`));
    return [...predicted, ...coded];
  }

  getX(seconds) {
    return ((seconds - this.viewStart) / this.viewSeconds) * this.canvas.clientWidth;
  }

  // Returns the left and right pixel of the visible part of each interval.
  listPixelRanges(intervals) {
    const viewEnd = this.viewStart + this.viewSeconds;
    const scale = this.canvas.clientWidth / this.viewSeconds;
    const toPixel = (seconds) => (clamp(seconds, this.viewStart, viewEnd) - this.viewStart) * scale;
    return intervals
      .filter(([start, end]) => end >= this.viewStart && start <= viewEnd)
      .map(([start, end]) => [toPixel(start), toPixel(end)]);
  }

  drawBars(context, intervals, colour, top, height) {
    context.fillStyle = colour;
    for (const [left, right] of this.listPixelRanges(intervals)) {
      context.fillRect(left, top, Math.max(right - left, 1), height);
    }
  }

  // Each pixel column is as high as its flagged fraction. At a pixel each, the many short
  // intervals of a long recording would fill the row.
  drawFlaggedRow(context, bottom) {
    const fractions = new Float32Array(this.canvas.clientWidth);
    for (const [left, right] of this.listPixelRanges(this.data.doubts)) {
      for (let column = Math.floor(left); column < right; column++) {
        fractions[column] += Math.min(right, column + 1) - Math.max(left, column);
      }
    }
    context.fillStyle = COLOURS.flagged;
    fractions.forEach((fraction, column) => {
      const height = Math.max(Math.min(fraction, 1) * (ROW_HEIGHT - 8), 1);
      if (fraction > 0) context.fillRect(column, bottom - height, 1, height);
    });
  }

  drawAxis(context, top) {
    const width = this.canvas.clientWidth;
    const isWideEnough = (seconds) => (seconds / this.viewSeconds) * width > MIN_TICK_PIXELS;
    const step = TICK_SECONDS.find(isWideEnough) ?? TICK_SECONDS.at(-1);
    context.font = "12px system-ui, sans-serif";
    context.fillStyle = COLOURS.axis;
    for (let index = Math.ceil(this.viewStart / step); this.getX(index * step) < width; index++) {
      const x = this.getX(index * step);
      const text = formatTime(index * step, step < 1 ? 1 : 0);
      context.fillRect(x, top, 1, 16);
      if (x + 3 + context.measureText(text).width < width) context.fillText(text, x + 3, top + 14);
    }
  }

  draw() {
    const { canvas, data, slider } = this;
    if (!canvas.clientWidth) return;
    this.boxOverlay?.draw(this.time);
    const axisTop = ROW_HEIGHT * (data.rows.length + 1);
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = (axisTop + AXIS_HEIGHT) * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    data.rows.forEach((row, index) => {
      const top = ROW_HEIGHT * index + 2;
      this.drawBars(context, [[0, data.seconds]], COLOURS.row, top, ROW_HEIGHT - 4);
      this.drawBars(context, row.found, COLOURS.predicted, top, row.true ? 14 : ROW_HEIGHT - 4);
      this.drawBars(context, row.true ?? [], COLOURS.coded, top + 16, 6);
    });
    this.drawFlaggedRow(context, axisTop - 4);
    this.drawAxis(context, axisTop);
    context.fillStyle = COLOURS.cursor;
    context.fillRect(this.getX(this.time) - 1, 0, 2, axisTop);

    const lines = this.describeBouts(data.rows, this.time + TOLERANCE_SECONDS);
    this.root.querySelector("output").textContent = [formatTime(this.time), ...lines].join("\n");
    slider.style.visibility = this.viewSeconds < data.seconds ? "visible" : "hidden";
    slider.value = this.viewStart / (data.seconds - this.viewSeconds || 1);
    canvas.dataset.view = [this.viewStart, this.viewStart + this.viewSeconds];
  }
}

// A player is created when it is first shown, so that a long report loads one video.
function getPlayer(root) {
  if (!playersByRoot.has(root)) playersByRoot.set(root, new Player(root));
  return playersByRoot.get(root);
}

// Returns the player that was last used if it is on the screen, and else the most visible one.
function findKeyTarget() {
  if (lastUsedPlayer?.getVisibleHeight()) return lastUsedPlayer;
  const visiblePlayers = [...playersByRoot.values()].filter((player) => player.getVisibleHeight());
  return visiblePlayers.sort((a, b) => b.getVisibleHeight() - a.getVisibleHeight())[0];
}

const playerRoots = [...document.querySelectorAll(".player")];
for (const root of playerRoots) {
  const details = root.closest("details");
  if (!details || details.open) getPlayer(root);
  if (!details) continue;
  details.ontoggle = () => {
    if (details.open) lastUsedPlayer = getPlayer(root);
    else playersByRoot.get(root)?.video.pause();
  };
  // After a click, the space key is for the video and not for the summary.
  const summary = details.querySelector("summary");
  summary.onclick = (event) => {
    if (event.detail) summary.blur();
  };
}

for (const button of document.querySelectorAll("button[data-recording]")) {
  const { recording, start, end } = button.dataset;
  const root = playerRoots.find((candidate) => candidate.dataset.recording === recording);
  button.onclick = () => {
    root.closest("details").open = true;
    for (const player of playersByRoot.values()) player.video.pause();
    getPlayer(root).playInterval(Number(start), Number(end));
    root.closest("details").scrollIntoView();
    root.focus({ preventScroll: true });
  };
}

document.onkeydown = (event) => {
  const isForControl = event.target.matches("video, input, button, summary") && /^( |Arrow)/.test(event.key);
  if (event.ctrlKey || event.metaKey || event.altKey || isForControl) return;
  let key = event.key.length === 1 ? event.key.toLowerCase() : event.key; // Caps Lock has no effect
  if (key === "d" && event.shiftKey) key = "D";
  if (findKeyTarget()?.handleKey(key)) event.preventDefault();
};
