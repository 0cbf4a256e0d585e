// The page's state, and the requests that bring it up to date.
//
// Every response is stored with the key of the settings that requested it, and is displayed only under that key.
// A late response therefore cannot appear beside another image or other settings.

const STORAGE_KEY = "mmseg-cod";
const MAX_UPLOAD_BYTES = Number(document.body.dataset.maxUploadBytes);
const MAX_FILE_COUNT = Number(document.body.dataset.maxFileCount);
const MAX_TOTAL_BYTES = Number(document.body.dataset.maxTotalBytes);

export const state = {
  items: [], // { name, size, file, id, error, result }; a reload loses file and result
  selected: null,
  settings: null, // { model, min_object_size, threshold, kind }
  showsOriginal: false,
  preview: null, // { item, path, modelKey, image }; modelKey is null for the original
  modelRequest: null, // { item, modelKey, controller }, while the model runs
  failure: null, // the message of an error that affects all items; it suspends the workers
  notice: null,
  downloads: new Set(), // "output" and "archive", while in progress
  onChange: () => {},
};

export const getModelKey = ({ model, min_object_size } = state.settings) => JSON.stringify([model, min_object_size]);
export const hasPrediction = (item) => item.result?.modelKey === getModelKey();
export const getResult = (item) =>
  hasPrediction(item) && item.result.threshold === state.settings.threshold ? item.result : null;
// An error without a modelKey concerns the file itself.
export const getError = (item) =>
  item.error && (item.error.modelKey ?? getModelKey()) === getModelKey() ? item.error.message : null;

const buildPath = (item, route, parameters = {}) => `uploads/${item.id}/${route}?${new URLSearchParams(parameters)}`;

function getPreviewPath(item) {
  const showsOutput = hasPrediction(item) && !state.showsOriginal;
  return showsOutput ? buildPath(item, "preview", state.settings) : buildPath(item, "source");
}

export function isPreviewPending() {
  const item = state.selected;
  return Boolean(item?.id) && !getError(item) && state.preview?.path !== getPreviewPath(item);
}

async function sendRequest(path, options, bodyType = "json") {
  let response, body;
  try {
    response = await fetch(path, options);
    body = await response[response.ok ? bodyType : "json"]();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("The server does not respond. Start “mmseg-cod serve” again, then try again.");
  }
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status, ids: body.ids });
  return body;
}

async function fetchImage(path) {
  const image = new Image();
  image.src = URL.createObjectURL(await sendRequest(path, {}, "blob"));
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}

// An item that still has its File is uploaded again by the upload worker.
function resetMissingUploads(ids) {
  for (const item of state.items.filter(({ id }) => ids.includes(id))) {
    item.id = item.result = null;
    if (!item.file)
      item.error = { message: `The result of ${item.name} is gone from the server. Add the image again.` };
  }
}

async function uploadFile(item) {
  const { name, file } = item;
  const createFileError = (message) => Object.assign(new Error(message), { status: 422 });
  if (file.size > MAX_UPLOAD_BYTES) {
    throw createFileError(`${name} is over the limit of ${MAX_UPLOAD_BYTES / 1e6} MB. Use “mmseg-cod predict” for it.`);
  }
  await file
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw createFileError(
        `${name} cannot be read: it is a directory, or it was moved or changed. Add the image files.`,
      );
    });
  item.id = (await sendRequest(`uploads?${new URLSearchParams({ name })}`, { method: "POST", body: file })).id;
  if (!state.items.includes(item)) deleteUpload(item);
}

function deleteUpload(item) {
  if (item.id) fetch(`uploads/${item.id}`, { method: "DELETE" }).catch(() => {}); // a stopped server has deleted it
}

async function fetchObjects(item, options) {
  const { settings } = state;
  const result = await sendRequest(buildPath(item, "objects", settings), options);
  item.result = { ...result, modelKey: getModelKey(settings), threshold: settings.threshold };
}

async function runModel(item) {
  const controller = new AbortController();
  state.modelRequest = { item, modelKey: getModelKey(), controller };
  await fetchObjects(item, { signal: controller.signal }).finally(() => (state.modelRequest = null));
}

// A search can take minutes. The server stops it when its request is aborted.
function abortObsoleteModelRequest() {
  const { item, modelKey, controller } = state.modelRequest ?? {};
  if (item && (modelKey !== getModelKey() || !state.items.includes(item))) controller.abort();
}

async function fetchPreview(item) {
  const path = getPreviewPath(item);
  const modelKey = path === buildPath(item, "source") ? null : getModelKey();
  state.preview = { item, path, modelKey, image: await fetchImage(path) };
}

// Return a function that starts a loop with one request at a time, for the selected item first.
function createWorker(isPending, processItem) {
  let isRunning = false;
  const findItem = () => [state.selected, ...state.items].find((item) => item && !getError(item) && isPending(item));
  return async () => {
    const item = !isRunning && !state.failure && findItem();
    if (!item) return;
    const modelKey = item.id ? getModelKey() : null;
    isRunning = true;
    try {
      await processItem(item);
    } catch (error) {
      if (error.status === 410) resetMissingUploads(error.ids);
      else if ([422, 500].includes(error.status)) item.error = { message: error.message, modelKey };
      else if (error.name !== "AbortError") state.failure = error.message;
    }
    isRunning = false;
    commitState();
  };
}

// Separate workers, so that previews and counts do not wait for the model. The selected image is uploaded at once.
// A count takes the full-size map, so it starts only when the preview has caught up.
const workers = [
  createWorker((item) => !item.id && (item === state.selected || item === findNextUnpredicted()), uploadFile),
  createWorker((item) => item.id && !hasPrediction(item), runModel),
  createWorker((item) => hasPrediction(item) && !getResult(item) && !isPreviewPending(), fetchObjects),
  createWorker((item) => item === state.selected && isPreviewPending(), fetchPreview),
];

function findNextUnpredicted() {
  return state.items.find((item) => !getError(item) && !hasPrediction(item) && item !== state.modelRequest?.item);
}

function commitState() {
  abortObsoleteModelRequest();
  for (const startWorker of workers) startWorker();
  state.onChange();
}

// Apply a user's action, which also retries after a failure.
export function updateState(changes = {}) {
  Object.assign(state, { failure: null, notice: null }, changes);
  commitState();
}

export function addFiles(files) {
  const items = [...state.items];
  for (const file of files) {
    const size = file.size > MAX_UPLOAD_BYTES ? 0 : file.size; // such a file is never uploaded
    const totalBytes = items.reduce((sum, item) => sum + (item.error && !item.id ? 0 : item.size), size);
    if (items.length === MAX_FILE_COUNT || totalBytes > MAX_TOTAL_BYTES) break;
    let name = file.name;
    for (let number = 2; items.some((item) => item.name === name); number++) {
      name = file.name.replace(/(\.[^.]*)?$/, (suffix) => ` (${number})${suffix}`);
    }
    items.push({ name, size, file });
  }
  const rejectedCount = state.items.length + files.length - items.length;
  const notice = rejectedCount
    ? `The page holds at most ${MAX_FILE_COUNT} images and ${MAX_TOTAL_BYTES / 1e9} GB, ` +
      `so ${rejectedCount} of these were not added. Use “mmseg-cod predict” for more.`
    : null;
  updateState({ items, selected: items[state.items.length] ?? state.selected, notice });
}

export function removeItems(removed) {
  const index = state.items.indexOf(state.selected);
  const items = state.items.filter((item) => !removed.includes(item));
  removed.forEach(deleteUpload);
  updateState({ items, selected: items[index] ?? items.at(-1) ?? null });
}

function reportActionError(error) {
  if (error.status === 410) resetMissingUploads(error.ids);
  const missingMessage = "The server no longer had the images. Try that again when their results are back.";
  if (error.status) state.notice = error.status === 410 ? missingMessage : error.message;
  else state.failure = error.message;
}

export const getOutputName = (item) => `${item.name.replace(/(?<=.)\.[^.]*$/, "")}_${state.settings.kind}.png`;

async function downloadFile(type, fileName, path, options) {
  if (state.downloads.has(type)) return;
  state.downloads.add(type);
  updateState();
  try {
    const url = URL.createObjectURL(await sendRequest(path, options, "blob"));
    Object.assign(document.createElement("a"), { href: url, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  } catch (error) {
    reportActionError(error);
  }
  state.downloads.delete(type);
  commitState();
}

export function downloadOutput() {
  downloadFile("output", getOutputName(state.selected), buildPath(state.selected, "output", state.settings));
}

export function downloadArchive() {
  const entries = state.items.map((item) => ({
    name: item.name,
    id: getError(item) ? null : item.id,
    error: getError(item),
  }));
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(entries) };
  downloadFile("archive", "results.zip", `archive?${new URLSearchParams(state.settings)}`, options);
}

export async function fetchCloseUp(box) {
  try {
    return await fetchImage(buildPath(state.selected, "close-up", { ...state.settings, box }));
  } catch (error) {
    reportActionError(error);
    commitState();
    return null;
  }
}

// sessionStorage lasts as long as the tab, so the results survive a reload or the browser's discarding the tab.
export function saveSession() {
  const items = state.items.map(({ name, size, id, error }) => ({ name, size, id, error }));
  const session = { items, index: state.items.indexOf(state.selected), settings: state.settings };
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(session));
}

// Restore the items, and return the settings that they had.
export function restoreSession() {
  const { items = [], index, settings } = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? {};
  for (const item of items.filter(({ id, error }) => !id && !error)) {
    item.error = { message: `The page was reloaded before ${item.name} was uploaded. Add the image again.` };
  }
  Object.assign(state, { items, selected: items[index] ?? null });
  return items.length ? settings : null;
}
