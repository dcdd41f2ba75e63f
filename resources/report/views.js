// One view of the brain, drawn into a depth buffer. That needs no WebGL, which remote desktops
// often lack, and records which region each pixel displays.
class View {
  static WIDTH = 440;
  static HEIGHT = 340;
  static SPHERE_MM = 5;
  static OUTLINE = -2; // in `elementIds`, where -1 is the background

  // `mesh` has points, triangles and their centre. A view of deep regions has no triangles.
  constructor(title, mesh, yaw, pitch, millimetres) {
    Object.assign(this, { title, mesh, initialAngles: [yaw, pitch], yaw, pitch, scale: View.HEIGHT / millimetres });
    this.canvas = Object.assign(document.createElement("canvas"), { width: View.WIDTH, height: View.HEIGHT });
    const pixels = View.WIDTH * View.HEIGHT;
    this.elementIds = new Int32Array(pixels); // a vertex, or in a deep view a region
    this.regions = new Int32Array(pixels);
    this.depth = new Float32Array(pixels);
    this.light = new Float32Array(pixels);
  }

  rotateTo(yaw, pitch) {
    this.yaw = yaw;
    this.pitch = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, pitch));
    this.rasterisedAtlas = null;
  }

  // From millimetres to column, row and depth (larger is nearer). At zero rotation, the camera is behind the head.
  project(points) {
    const [cy, sy, cp, sp] = [Math.cos(this.yaw), Math.sin(this.yaw), Math.cos(this.pitch), Math.sin(this.pitch)];
    const [cx0, cy0, cz0] = this.mesh.centre;
    const projected = new Float32Array(points.length);
    for (let index = 0; index < points.length; index += 3) {
      const x = points[index] - cx0, y = points[index + 1] - cy0, z = points[index + 2] - cz0;
      const depth = x * sy - y * cy;
      projected[index] = View.WIDTH / 2 + this.scale * (x * cy + y * sy);
      projected[index + 1] = View.HEIGHT / 2 - this.scale * (z * cp - depth * sp);
      projected[index + 2] = this.scale * (depth * cp + z * sp);
    }
    return projected;
  }

  fillTriangle(projected, a, b, c) {
    const x = projected[a], y = projected[a + 1], z = projected[a + 2];
    const ux = projected[b] - x, uy = projected[b + 1] - y, uz = projected[b + 2] - z;
    const vx = projected[c] - x, vy = projected[c + 1] - y, vz = projected[c + 2] - z;
    const area = ux * vy - uy * vx;
    if (area >= 0) return; // back-face culling
    const facing = -area / Math.sqrt((uy * vz - uz * vy) ** 2 + (uz * vx - ux * vz) ** 2 + area ** 2);
    const right = Math.min(View.WIDTH - 1, x + Math.max(0, ux, vx));
    const bottom = Math.min(View.HEIGHT - 1, y + Math.max(0, uy, vy));
    for (let row = Math.max(0, Math.ceil(y + Math.min(0, uy, vy))); row <= bottom; row++) {
      for (let column = Math.max(0, Math.ceil(x + Math.min(0, ux, vx))); column <= right; column++) {
        const u = ((column - x) * vy - (row - y) * vx) / area;
        const v = ((row - y) * ux - (column - x) * uy) / area;
        const pixel = row * View.WIDTH + column;
        if (u < -1e-4 || v < -1e-4 || u + v > 1.0001 || z <= this.depth[pixel]) continue;
        this.depth[pixel] = z;
        this.light[pixel] = 0.7 + 0.3 * facing;
        this.elementIds[pixel] = (u > 0.5 ? b : v > 0.5 ? c : a) / 3;
      }
    }
  }

  fillSphere(x, y, z, radius, value) {
    for (let row = Math.max(0, Math.ceil(y - radius)); row <= Math.min(View.HEIGHT - 1, y + radius); row++) {
      for (let column = Math.max(0, Math.ceil(x - radius)); column <= Math.min(View.WIDTH - 1, x + radius); column++) {
        const height = Math.sqrt(radius ** 2 - (column - x) ** 2 - (row - y) ** 2);
        const pixel = row * View.WIDTH + column;
        if (!(z + height > this.depth[pixel])) continue;
        this.depth[pixel] = z + height;
        this.light[pixel] = value === View.OUTLINE ? 1 : 0.7 + (0.3 * height) / radius;
        this.elementIds[pixel] = value;
      }
    }
  }

  // Fills `regions`. The selected deep region is drawn in front, so that no other occludes it.
  rasterise(atlas, selectedRegion) {
    const { points, triangles } = this.mesh;
    if (triangles && this.rasterisedAtlas === atlas) return;
    this.elementIds.fill(-1);
    this.depth.fill(-Infinity);
    const projected = this.project(points);
    if (triangles) {
      for (let index = 0; index < triangles.length; index += 3) {
        this.fillTriangle(projected, 3 * triangles[index], 3 * triangles[index + 1], 3 * triangles[index + 2]);
      }
    } else {
      for (let index = 0; index < projected.length; index += 3) this.fillSphere(projected[index], projected[index + 1], -1e4, 4 * this.scale, View.OUTLINE);
      for (const region of atlas.deep) {
        const [x, y, z] = this.project(atlas.centres[region]);
        this.fillSphere(x, y, region === selectedRegion ? 1e4 : z, (region === selectedRegion ? 1.8 : 1) * View.SPHERE_MM * this.scale, region);
      }
    }
    this.elementIds.forEach((id, pixel) => (this.regions[pixel] = triangles && id >= 0 ? atlas.regions[id] : id));
    this.rasterisedAtlas = atlas;
  }

  draw(atlas, colours, isOutlined, selectedRegion) {
    this.rasterise(atlas, selectedRegion);
    const { regions, elementIds, light } = this;
    const image = new ImageData(View.WIDTH, View.HEIGHT);
    const isEdge = (pixel, offset) =>
      regions[pixel + offset] !== regions[pixel] || regions[pixel + offset * View.WIDTH] !== regions[pixel] ||
      regions[pixel - offset] !== regions[pixel] || regions[pixel - offset * View.WIDTH] !== regions[pixel];
    const [noRegionColour, outlineColour, highlightColour, borderColour] = [[200, 200, 200], [236, 239, 242], [0, 230, 255], [20, 20, 20]];
    for (let pixel = 0; pixel < regions.length; pixel++) {
      if (elementIds[pixel] === -1) continue;
      const region = regions[pixel];
      let colour = region >= 0 ? colours[region] : region === View.OUTLINE ? outlineColour : noRegionColour;
      let shade = light[pixel];
      if (region >= 0 && isEdge(pixel, 1)) {
        if (isOutlined[region] || region === selectedRegion) colour = borderColour;
        else shade *= 0.88;
      } else if (region >= 0 && region === selectedRegion && (isEdge(pixel, 2) || isEdge(pixel, 4))) [colour, shade] = [highlightColour, 1];
      for (let channel = 0; channel < 3; channel++) image.data[4 * pixel + channel] = colour[channel] * shade;
      image.data[4 * pixel + 3] = 255;
    }
    const context = this.canvas.getContext("2d", { willReadFrequently: true }); // keeps it off the GPU
    context.putImageData(image, 0, 0);
    this.drawOrientationLabels(context);
  }

  // Labels the horizontal axis: left and right, or posterior and anterior.
  drawOrientationLabels(context) {
    Object.assign(context, { font: "600 18px sans-serif", fillStyle: "#56606a", textAlign: "center", textBaseline: "middle" });
    const [cos, sin] = [Math.cos(this.yaw), Math.sin(this.yaw)];
    const horizontal = Math.abs(cos) > Math.abs(sin) ? cos : sin;
    const letters = horizontal === cos ? "LR" : "PA";
    for (const end of [0, 1]) context.fillText(letters[horizontal > 0 ? end : 1 - end], end ? View.WIDTH - 30 : 30, 24);
  }

  // A sphere is smaller than a fingertip, so nearby pixels are searched too.
  pickRegion({ clientX, clientY }) {
    const bounds = this.canvas.getBoundingClientRect();
    const column = Math.floor(((clientX - bounds.left) * View.WIDTH) / bounds.width);
    const pixel = Math.floor(((clientY - bounds.top) * View.HEIGHT) / bounds.height) * View.WIDTH + column;
    const offsets = this.mesh.triangles ? [0] : [0, 6, 12, 18].flatMap((distance) => [1, -1, View.WIDTH, -View.WIDTH].map((step) => distance * step));
    return offsets.map((step) => this.regions[pixel + step]).find((region) => region >= 0) ?? -1;
  }
}
